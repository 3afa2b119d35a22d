# @package trainer.logger
# Needs `pip install mlflow`.
_target_: lightning.pytorch.loggers.MLFlowLogger
experiment_name: facelet
