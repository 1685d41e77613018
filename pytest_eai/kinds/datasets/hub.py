"""Data set files on the Hugging Face hub."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pytest_eai.records.errors import UsageError


@dataclass(frozen=True)
class HubFile:
    dataset: str  # its key under `datasets:`
    repository: str
    revision: str
    path: str
    sha256: str

    def fetch(self) -> Path:
        from pytest_eai.kinds.datasets.cache import cached_file  # workers never download

        origin = f"the Hugging Face data set {self.repository}"
        return cached_file(PurePosixPath(self.path).name, self.sha256, origin, self._download)

    def _download(self, folder: Path) -> Path:
        from huggingface_hub import hf_hub_download

        try:
            saved = hf_hub_download(
                self.repository,
                self.path,
                repo_type="dataset",
                revision=self.revision,
                local_dir=folder,
            )
        except Exception as error:  # the library passes on those of whichever HTTP client it uses
            raise UsageError(
                f"{self._explain(error)} Or name a local copy in endpoints.yaml: "
                f"`datasets: {{{self.dataset}: PATH}}`."
            ) from error
        return Path(saved)

    def _explain(self, error: BaseException) -> str:
        # A 403 arrives as the cause of "cannot find the file".
        responses = [getattr(each, "response", None) for each in (error, error.__cause__)]
        if any(getattr(response, "status_code", None) in (401, 403) for response in responses):
            return (
                f"No access to the data set {self.repository}. Sign in at "
                f"https://huggingface.co/datasets/{self.repository} and accept its terms, make a "
                "token that may read gated repositories at https://huggingface.co/settings/tokens, "
                "and put it in HF_TOKEN."
            )
        cause = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
        return (
            f"Cannot download {self.path} of {self.repository}: {cause or type(error).__name__}. "
            "Check the network, HF_ENDPOINT and HF_HUB_OFFLINE."
        )
