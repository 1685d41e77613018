"""The real API servers of vLLM and SGLang, with a scripted model in place of the weights."""
