# Kwasniewska and Szankin, "Can AI See Bias in X-ray images?": GS and FT weights on a subset of NIH
# ChestX-ray14 whose bias is amplified. paper2-cohort and paper2-networks hold the paper's other parts.
name: paper2
data:
  format: nih
  root: nih
  labels: [No Finding]
  attributes: [sex]
  image_size: 240
  equalize: false
  single_label: true
  only_findings: [No Finding, Pneumothorax]
  cap: {No Finding: 10361}
  split: {test: 0.15, validation: 0.176}
  thin:
    - {attribute: sex, group: Female, label: No Finding, value: 1, keep: 0.01, splits: &all [train, validation, test]}
    - {attribute: sex, group: Female, label: No Finding, value: 0, keep: 0.1, splits: *all}
    - {attribute: sex, group: Male, label: No Finding, value: 1, keep: 0.1, splits: *all}
    - {attribute: sex, group: Male, label: No Finding, value: 0, keep: 0.1, splits: *all}
model: {name: shallow-wide, dropout: 0.5}
train:
  optimizer: adam
  learning_rate: 1.0e-4
  weight_decay: 0
  schedule: constant
  batch_size: 64
  epochs: 500
  patience: 50
  monitor: auroc
threshold: {rule: fixed, value: 0.5}
methods:
  - {method: jitter, name: baseline}
  - {method: jitter+class-weight, name: GS}
  - {method: jitter+reweigh, name: FT}
seeds: [0, 1, 2]
audit:
  primary: {metric: auroc}
shortcuts: {inspect: true}
