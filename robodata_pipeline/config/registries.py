"""Lists the formats, transforms, exports and statistics files that datasets.yaml can name.

Its keys, the commands' options and the assets follow these.
"""

from robodata_pipeline.core.registry import Registry

USER_FORMAT = "file.py:function"

# Each is a `SourceFormat`. The first whose files are found is taken.
FORMATS = Registry(
    "format",
    "sources",
    {
        "lerobot": "lerobot:LeRobot",
        "shard_builder": "shard_builder:ShardBuilder",
        "zarr": "replay_buffer:ReplayBuffer",
        "rlds": "rlds:Rlds",
        "parquet": "tables:Tables",
        "droid": "droid:Droid",
        "roboset": "hdf5:Hdf5",
        "aloha": "hdf5:Hdf5",
        "robomimic": "hdf5:MaskedHdf5",
        "robocasa": "hdf5:MaskedHdf5",
        "isaaclab": "hdf5:MaskedHdf5",
        "maniskill": "hdf5:Hdf5",
        "robotwin": "hdf5:Hdf5",
        "hdf5": "hdf5:AnyLayout",
        "bag": "bags:Bags",
        "files": "files:Files",
        USER_FORMAT: "user:UserFormat",
    },
)

# Each is a `Transform`.
TRANSFORMS = Registry(
    "transform",
    "transforms",
    {
        "trim_idle": "trim_idle:TrimIdle",
        "skip_pauses": "skip_pauses:SkipPauses",
        "resample": "resample:Resample",
        "shift_action": "shift_action:ShiftAction",
        "select": "select:Select",
        "rename": "rename:Rename",
        "rescale": "rescale:Rescale",
        "binarize": "binarize:Binarize",
        "rotation": "rotation:Rotation",
        "python": "python:Python",
    },
)

# Each is an `Exporter`.
EXPORTERS = Registry(
    "export",
    "exports",
    {
        "lerobot": "lerobot:LeRobotExporter",
        "rlds": "rlds:RldsExporter",
        "tfrecord": "tfrecord:TfrecordExporter",
        "processed_demos": "demos:DemosExporter",
    },
)

# Each is a function that gives the content of a trainer's statistics file.
STATS_FORMATS = Registry(
    "statistics format",
    "stats",
    {
        "openpi": "formats:for_openpi",
        "lerobot": "formats:for_lerobot",
        "groot": "formats:for_groot",
        "groot_relative": "formats:for_groot_relative",
        "openvla": "formats:for_openvla",
        "octo": "formats:for_octo",
        "genie": "formats:for_genie",
    },
)
