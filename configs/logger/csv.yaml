# @package trainer.logger
_target_: lightning.pytorch.loggers.CSVLogger
