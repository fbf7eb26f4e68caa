"""Follows a guide of the manual as its reader would."""

import re
import shlex

import yaml

from robodata_pipeline_tests.support.docs import code_blocks


class Reader:
    """Does what a section of the guide says, and checks the output that it shows."""

    def __init__(self, guide, workspace):
        self.guide, self.workspace, self.variables = guide, workspace, {}
        self.overrides = {}  # of what is added to datasets.yaml, to fit this machine

    def follow(self, heading):
        """Returns the commands that it leaves to the caller: `robodata dev`, and other programs."""
        left = []
        for language, code in code_blocks(self.guide, heading):
            first, _, rest = code.partition("\n")
            if language == "console":
                for shown in code.replace("\\\n", "").split("$ ")[1:]:
                    command, *lines = shown.splitlines()
                    words = shlex.split(command)
                    if words[0] == "robodata" and words[1] != "dev":
                        self._run(words[1:], lines)
                    else:
                        left.append(words)
            elif language == "python":
                exec(code, self.variables)
            elif first == "# add to the entry":
                file = self.workspace.config_file
                file.write_text(file.read_text() + rest)
            elif first == "# add to datasets.yaml":
                self._add(yaml.safe_load(rest))
            else:
                (self.workspace.folder / first.removeprefix("# ")).write_text(rest)
        return left

    def _add(self, settings):
        file = self.workspace.config_file
        merged = _merged(_merged(yaml.safe_load(file.read_text()), settings), self.overrides)
        file.write_text(yaml.safe_dump(merged, sort_keys=False))

    def _run(self, arguments, shown):
        printed = _without_versions(self.workspace.robodata(*arguments)).splitlines()
        for line in shown:
            assert line == "…" or _without_versions(line) in printed, "\n".join(printed)


def _without_versions(text):
    return re.sub(r"\b[0-9a-f]{16}\b", "VERSION", text)


def _merged(old, new):
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: _merged(old.get(key), value) for key, value in new.items()}
