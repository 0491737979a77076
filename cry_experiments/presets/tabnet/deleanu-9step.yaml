# Deleanu, 2020. What the study doesn't state is as in the deleanu preset.
settings:
  class_weight: none
  scale: none
  select: none
  n_d: 8
  n_a: 8
  n_steps: 9
  gamma: 1.5
  n_independent: 2
  n_shared: 2
  lambda_sparse: 1e-3
  mask_gain: learnt
  momentum: 0.02
  epochs: 100
  batch_size: 1024
  virtual_batch_size: 128
  last_batch: short
  learning_rate: 1e-3
  schedule: step
  decay: 0.95
  decay_epochs: 20
  gradient_clip: 1
  mixup: 0
  input_noise: 0
  validation_share: 0.1
  patience: 10
  monitor: val_accuracy
