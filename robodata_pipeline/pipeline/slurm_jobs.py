"""Submits and counts a build's Slurm jobs, and cancels them when the build ends."""

import secrets
import subprocess
import tempfile
from pathlib import Path

from robodata_pipeline.core.errors import RobodataError

_LOG_LINES_SHOWN = 5


class SlurmJobs:
    """The Slurm jobs of one build, which share a name and a private folder for keys and logs."""

    def __init__(self, parent: Path) -> None:
        """`parent` is a folder that the cluster's nodes see too."""
        self.name = f"robodata-{secrets.token_hex(4)}"
        parent.mkdir(parents=True, exist_ok=True)
        self.folder = Path(tempfile.mkdtemp(prefix=f".{self.name}-", dir=parent))
        # Its input closes when this process ends, even by SIGKILL. In a session of its own, it
        # outlives a Ctrl-C and a closed terminal.
        cleanup = 'read -r _; scancel --name="$1"; rm -rf "$2"'
        self._janitor = subprocess.Popen(
            ["sh", "-c", cleanup, "sh", self.name, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def close(self) -> None:
        """Cancels the build's Slurm jobs, running or waiting, and deletes their folder."""
        self._janitor.communicate()

    def submit(self, script: str, count: int, arguments: tuple[str, ...]) -> None:
        """Submits `count` Slurm jobs that run a script. `arguments` are the user's, for sbatch."""
        logs = str(self.folder).replace("%", "%%")
        ours = [f"--job-name={self.name}", f"--array=1-{count}", f"--output={logs}/%j.log"]
        try:
            done = subprocess.run(
                ["sbatch", *arguments, *ours], input=script, capture_output=True, text=True
            )
        except FileNotFoundError:
            raise RobodataError(
                "`cluster.slurm` needs Slurm's `sbatch`. Build on a login node, or drop `cluster`."
            ) from None
        if done.returncode:
            raise RobodataError(
                f"Slurm refused the workers' jobs. Change `cluster.slurm`.\n{done.stderr.strip()}"
            )

    def reasons(self) -> list[str] | None:
        """Returns why each of the build's unfinished Slurm jobs waits, or "None" if it runs.

        The result is None if Slurm's controller does not answer, as happens on a busy cluster.
        """
        command = ["squeue", "--all", "--array", "--noheader", f"--name={self.name}", "--format=%r"]
        done = subprocess.run(command, capture_output=True, text=True)
        return None if done.returncode else done.stdout.splitlines()

    def last_log(self) -> str:
        """Returns the last lines that the newest Slurm job printed, or "" if none has a log."""
        logs = sorted(self.folder.glob("*.log"), key=lambda log: log.stat().st_mtime)
        lines = logs[-1].read_text(errors="replace").splitlines() if logs else []
        return "\n".join(lines[-_LOG_LINES_SHOWN:])
