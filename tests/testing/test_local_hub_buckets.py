"""LocalHub's buckets, driven by the real client."""

import pytest
from huggingface_hub import HfApi, errors

from hubzarr.testing import Fault

pytest.importorskip("hf_xet")

BUCKET = "me/bucket"


def test_files_go_up_are_copied_and_come_down(hub, tmp_path):
    api = HfApi()
    with pytest.raises(errors.BucketNotFoundError):
        api.bucket_info(BUCKET)
    assert api.create_bucket(BUCKET).bucket_id == api.create_bucket(BUCKET, exist_ok=True).bucket_id
    api.batch_bucket_files(BUCKET, add=[(b"one", "a/b"), (b"", "empty"), (b"two", "gone")])
    xet_hash = api.get_bucket_file_metadata(BUCKET, "a/b").xet_file_data.file_hash
    api.batch_bucket_files(BUCKET, copy=[("bucket", BUCKET, xet_hash, "c")], delete=["gone"])
    assert hub.bucket_files(BUCKET) == {"a/b": b"one", "c": b"one", "empty": b""}
    hub.put_bucket(BUCKET, {"d": b"one"})
    assert [file.xet_hash for file in api.get_bucket_paths_info(BUCKET, ["d", "e"])] == [xet_hash]
    api.download_bucket_files(BUCKET, [("c", tmp_path / "c")])
    assert (tmp_path / "c").read_bytes() == b"one"


def test_a_prefix_is_one_of_text(hub):
    hub.put_bucket(BUCKET, dict.fromkeys(["sub/a/b", "sub/c", "submarine.txt", "t"], b"1"))
    hub._state.allowances.bucket_page = 2

    def listed(prefix, recursive):
        return [each.path for each in HfApi().list_bucket_tree(BUCKET, prefix, recursive=recursive)]

    assert listed("sub", True) == ["sub/a/b", "sub/c", "submarine.txt"]
    assert listed("sub/", False) == ["sub/a", "sub/c"]


@pytest.mark.skipif(not hasattr(errors, "BucketBatchError"), reason="this client keeps quiet")
def test_a_batch_may_fail_in_part(hub):
    hub.put_bucket(BUCKET, dict.fromkeys("abcd", b"1"))
    hub.faults.append(Fault("partial"))
    with pytest.raises(errors.BucketBatchError, match="2 out of 4"):
        HfApi().batch_bucket_files(BUCKET, delete=[*"abcd"])
    assert [*hub.bucket_files(BUCKET)] == ["b", "d"]
