"""Where a file can be run. Each target is one file, and is listed here."""

from facelet.device.targets.adb import Adb
from facelet.device.targets.base import Outcome, Target
from facelet.device.targets.ethos_u import EthosU
from facelet.device.targets.local import Local
from facelet.device.targets.qemu import Qemu
from facelet.device.targets.ssh import Ssh
from facelet.device.targets.tflite_micro import TfliteMicro

__all__ = ["TARGETS", "Outcome", "Target"]

TARGETS: dict[str, type[Target]] = {
    "local": Local,
    "ssh": Ssh,
    "adb": Adb,
    "tflite-micro": TfliteMicro,
    "ethos-u": EthosU,
    "qemu": Qemu,
}
