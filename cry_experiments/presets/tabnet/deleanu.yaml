# Deleanu, 2020: pytorch-tabnet's defaults of that year, on all features, unscaled.
level: keep
settings:
  class_weight: none
  scale: none
  select: none
  n_d: 8
  n_a: 8
  n_steps: 3
  gamma: 1.3
  n_independent: 2
  n_shared: 2
  lambda_sparse: 1e-3
  mask_gain: learnt
  momentum: 0.02
  epochs: 100
  batch_size: 1024
  virtual_batch_size: 128
  last_batch: short
  learning_rate: 0.02
  schedule: constant
  weight_decay: 0
  gradient_clip: 1
  mixup: 0
  input_noise: 0
  validation_share: 0.1
  patience: 10
  monitor: val_accuracy
