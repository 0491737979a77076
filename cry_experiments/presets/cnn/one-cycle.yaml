# Ivanov (2019): the stages of `transfer`, each one cycle. The two last rates are read as early to late layers.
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
  schedule: one_cycle
  tuning_rates: [0.0001, 0.001]
