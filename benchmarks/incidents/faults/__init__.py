"""The incidents, by family. They know the chat API, and nothing of how the scan probes it."""
