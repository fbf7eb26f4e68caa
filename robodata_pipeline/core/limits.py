"""Sets the sizes past which input is refused.

All lie well above real use; docs/config.md lists them.
"""

CONFIG_BYTES = 4 << 20
INDEX_BYTES = 1 << 30
CHUNK = 2_000
DIMENSIONS = 4_096
IMAGE_SIDE = 8_192
FPS = 1_000_000
TRANSFORMS = 100
WORKERS = 1_024
EPISODES = 5_000_000
ARRAY_VALUES = 500_000_000  # of one key in one episode
CHUNK_VALUES = 4_000_000_000  # of one Zarr chunk, with those beside it in the same rows

# Together these keep a member's name within the 100 bytes of a plain tar header.
NAME_LENGTH = 64
EPISODE_NUMBER = 2**53
EPISODE_STEPS = 10_000_000
CAMERAS = 32

# An episode of a collection is numbered by ten digits that hash its source's name, and six of its
# own. That stays below EPISODE_NUMBER, and any two of 1,000 sources collide once in 16,000 cases.
SOURCE_HASHES = range(10**9, 9 * 10**9)
EPISODES_OF_A_SOURCE = 10**6
