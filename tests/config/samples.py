from pathlib import Path

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
URL = "http://127.0.0.1:9/v1"


def one_endpoint(*lines, url=URL):
    """A file whose endpoint `a` has its URL on line 5, and these lines from line 6."""
    head = f"models:\n  m:\n    endpoints:\n      a:\n        base_url: {url}\n"
    return head + "".join(f"        {line}\n" for line in lines)
