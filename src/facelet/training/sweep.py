"""Hand a job to Hydra, which runs it once, or for each cell of a grid through its launcher."""

import argparse
import os
import sys
from collections.abc import Callable
from unittest import mock

import hydra
from hydra.errors import HydraException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from facelet.data.settings import explain
from facelet.runtime.errors import FaceletError
from facelet.runtime.files import bundled
from facelet.training.compose import explained, quoted


def run_with_hydra(job: Callable[[DictConfig], None], arguments: list[str]) -> None:
    """`arguments` are those of a Hydra command line, which is the only way in that its launchers have."""
    os.environ["HYDRA_FULL_ERROR"] = "1"  # errors then come here, to be told in one line
    before = sys.argv
    sys.argv = [sys.argv[0], *map(quoted, arguments)]
    try:
        # One of Hydra 1.3's help texts is no string, which Python 3.14's argparse refuses.
        with mock.patch.object(argparse.ArgumentParser, "_check_help", create=True):
            hydra.main(str(bundled("configs")), "train", version_base="1.3")(job)()
    except HydraException as error:
        raise explained(error) from None
    except OmegaConfBaseException as error:
        raise FaceletError(explain(error)) from None
    finally:
        sys.argv = before
