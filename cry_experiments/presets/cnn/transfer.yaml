# Ivanov (2019): ImageNet weights; the head alone, then everything. The rate is read as that of `scratch`.
hear: recording
level: keep
augment: none
settings:
  backbone: resnet50
  pooled_stages: 1
  epochs: 10
  batch_size: 32
  learning_rate: 0.003
  weight_decay: 0
  time_mask: 0
  frequency_mask: 0
  class_weight: none
  frozen_share: 0.5
  schedule: constant
  tuning_rates: 0.003
