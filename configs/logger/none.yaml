# @package trainer
logger: false
