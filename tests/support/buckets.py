"""What the tests of buckets share."""

BUCKET = "org/bucket"
ROOT = f"hf://buckets/{BUCKET}"
TARGET = f"{ROOT}/sub"


def inside(hub, prefix="sub/"):
    """The files under a prefix, by their paths from there."""
    files = hub.bucket_files(BUCKET)
    return {path.removeprefix(prefix): files[path] for path in files if path.startswith(prefix)}


def restore(hub, files):
    """Make the bucket hold just these."""
    hub.put_bucket(BUCKET, dict.fromkeys(hub.bucket_files(BUCKET)) | files)


def leftovers(hub):
    return [path for path in hub.bucket_files(BUCKET) if "._hubzarr" in path]
