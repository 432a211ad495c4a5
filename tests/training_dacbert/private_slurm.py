"""A real one-node Slurm whose settings, key, sockets and state are all in one folder. It needs root."""

import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

SETTINGS = """
ClusterName=private
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.socket,cred_expire=10  # a requeued job waits that long
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides  # the node may claim more than the machine has
GresTypes=gpu
NodeName=node NodeHostname={host} NodeAddr=127.0.0.1 CPUs=128 RealMemory=1000000 Gres=gpu:{gpus}
PartitionName=all Nodes=node Default=YES
"""
GPUS = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random"]  # Slurm only asks that a GPU's device file exists


def wait_for(condition, what, seconds=600):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.5)
    return result


class Slurm:
    def __init__(self, folder):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("SLURM", "SBATCH"))}
        self.environment = inherited | {"SLURM_CONF": str(folder / "slurm.conf")}

    def __call__(self, *command, **environment):
        return subprocess.check_output(command, env=self.environment | environment, text=True, timeout=120).strip()

    def job(self, number):
        fields = self("scontrol", "--oneliner", "show", "job", number).split()
        return dict(field.split("=", 1) for field in fields if "=" in field)


@contextmanager
def private_slurm(folder: Path):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        ports = [first.getsockname()[1], second.getsockname()[1]]
    host = socket.gethostname().partition(".")[0]
    (folder / "slurm.conf").write_text(SETTINGS.format(folder=folder, host=host, ports=ports, gpus=len(GPUS)))
    (folder / "gres.conf").write_text("".join(f"Name=gpu File={device}\n" for device in GPUS))
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    for name in ("state", "spool"):
        (folder / name).mkdir()
    folder.chmod(0o755)  # munged asks that of its socket's folder
    slurm = Slurm(folder)

    with ExitStack() as daemons:

        def start(*command):
            log = daemons.enter_context((folder / f"{command[0]}.log").open("w"))
            daemon = daemons.enter_context(subprocess.Popen(command, env=slurm.environment, stdout=log, stderr=log))
            daemons.callback(daemon.terminate)

        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        start("munged", "--foreground", f"--socket={folder}/munge.socket", *files)
        wait_for((folder / "munge.socket").exists, f"munged, whose log is in {folder}", 30)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "node")
        wait_for(
            lambda: slurm("sinfo", "--noheader", "--format=%t") == "idle", f"Slurm, whose logs are in {folder}", 60
        )
        try:
            yield slurm
        finally:
            slurm("scancel", "--partition=all")
            wait_for(lambda: not slurm("squeue", "--noheader"), "the jobs to end", 120)
