# Distillation alone.
name: none
