"""A real Slurm with one node, on loopback, whose files all lie in one folder."""

import getpass
import os
import subprocess
from contextlib import ExitStack, contextmanager

from robodata_pipeline_tests.support.workspace import free_port, running, until

SETTINGS = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=node NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=8000
PartitionName=cpu Nodes=node Default=YES
"""


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


def slurm_jobs(states="PENDING,RUNNING,COMPLETING"):
    return slurm("squeue", "--noheader", "--array", "--format=%i", f"--states={states}")


@contextmanager
def running_slurm(folder, monkeypatch):
    ports = free_port(), free_port()
    settings = SETTINGS.format(folder=folder, user=getpass.getuser(), ports=ports)
    (folder / "slurm.conf").write_text(settings)
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    munge = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
    with ExitStack() as stack:
        log = stack.enter_context(open(folder / "log", "w"))

        def start(*command):
            stack.enter_context(running(command, stdout=log, stderr=log))

        start("/usr/sbin/munged", "-F", "--force", f"--socket={folder}/munge.socket", *munge)
        until((folder / "munge.socket").exists)
        start("/usr/sbin/slurmctld", "-D", "-i")
        start("/usr/sbin/slurmd", "-D", "-N", "node")
        until(lambda: slurm("sinfo", "--noheader", "--format=%t") == ["idle"])
        try:
            yield
        finally:
            slurm("scancel", "--partition=cpu", "--signal=KILL", "--full")
            slurm("scancel", "--partition=cpu")
            until(lambda: not slurm_jobs())
