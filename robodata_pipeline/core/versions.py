"""Numbers the version of each stage, so that older results in the cache are not reused.

Raise one when the same input would now give something else.
"""

STEPS_VERSION = 3
STREAMS_VERSION = 4
VIDEOS_VERSION = 1
INFOS_VERSION = 6
TRANSFORMS_VERSION = 6
STATS_VERSION = 2
SHARDS_VERSION = 2
EXPORTS_VERSION = 3
PREVIEW_VERSION = 3
MEASURES_VERSION = 3

ALL_VERSIONS = (
    STEPS_VERSION,
    STREAMS_VERSION,
    VIDEOS_VERSION,
    INFOS_VERSION,
    TRANSFORMS_VERSION,
    STATS_VERSION,
    SHARDS_VERSION,
    EXPORTS_VERSION,
)
