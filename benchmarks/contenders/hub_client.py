"""huggingface_hub, uploading a folder as it is."""

from pathlib import Path

from huggingface_hub import HfApi


def upload(source: str, repo: str) -> None:
    api = HfApi()
    api.create_repo(repo, repo_type="dataset")
    api.upload_folder(repo_id=repo, repo_type="dataset", folder_path=source)


def verify(source: str, repo: str) -> None:
    """Check, off the clock, that every file arrived with its size."""
    tree = HfApi().list_repo_tree(repo, repo_type="dataset", recursive=True)
    sizes = {entry.path: getattr(entry, "size", None) for entry in tree}
    for file in filter(Path.is_file, Path(source).rglob("*")):
        if sizes.get(file.relative_to(source).as_posix()) != file.stat().st_size:
            raise AssertionError(f"{file} did not arrive")
