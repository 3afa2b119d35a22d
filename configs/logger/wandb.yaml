# @package trainer.logger
# Needs `pip install wandb`.
_target_: lightning.pytorch.loggers.WandbLogger
project: facelet
