"""The limits that hubzarr enforces. docs/guarantees.md explains each."""

# The Hub's.
FOLDER_ENTRIES = 10_000
FILE_BYTES = 50 * 10**9
COMMIT_OPERATIONS = 250  # a soft one, since the Hub gives a commit 60 seconds
GIT_FILE_BYTES = 10 * 2**20

CONNECTIONS = 320  # of one process; four fifths of them to one server

SHARD_DECODED_BYTES = 512 * 10**6  # a soft one, since stock xarray makes a shard one Dask task
GROWING_SHARD_BYTES = 15 * 10**6  # so that a day that falls into two shards moves under 32 MB

# Ours, so that a hostile or broken store is refused before it exhausts the machine.
METADATA_BYTES = 100 * 10**6
JSON_DEPTH = 100
GROUP_DEPTH = 64
GROUP_LINKS = 50_000  # in HDF5, each of which makes a copy of the group
DIMENSIONS = 63  # NumPy allows 64, and a shard's table or a window adds one
VALUE_BYTES = 64 * 10**6
RECORD_FIELDS = 100_000
CHUNK_BYTES = 2**31 - 1
SHARD_TABLE_BYTES = 2**28
GRID_CHUNKS = 2**62
HDF5_CHUNKS = 10**8  # where we cannot tell which were written
SEARCHED_ROWS = 2**32  # by sel, or for gaps
STORE_BLOCKS = 2**24  # of a shuffle
SLOWEST_LINK = 20_000  # bytes a second; a transfer slower than this has stalled
