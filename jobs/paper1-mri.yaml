# Wang et al., "Drop the shortcuts", on brain MRI: Alzheimer's disease against controls in ADNI.
name: paper1-mri
data:
  format: adni
  root: ADNI
  labels: [AD]
  attributes: ["age:76", sex]  # up to 75, and over
  image_size: 96
  split: {test: 0.2, validation: 0.2}
  # SPM's grey- and white-matter maps, beside each scan.
  masks: {folder: ., names: ["c1{name}", "c2{name}"]}
model: {name: resnet18, pretrained: false}
train:
  optimizer: adam
  learning_rate: 1.0e-3  # as the paper says; the authors' transfer runs use 1e-5
  weight_decay: 1.0e-6
  schedule: step
  step_epochs: 60
  step_factor: 0.1
  balance_positives: true
  batch_size: 16
  epochs: 80
  patience: 10
threshold: {rule: f1}
methods:
  - baseline
  - augment
  - tta
  - augment+tta
  - {method: balanced, settings: {balanced.attributes: &both [age, sex]}}
  - {method: adversarial, settings: {adversarial.attributes: *both}}
  - {method: mmd, settings: {mmd.attributes: *both}}
  - {method: mean-match, settings: {mean-match.attributes: *both}}
  - {method: fairalm, settings: {fairalm.attributes: *both}}
  - {method: stratified, name: stratified-age}
  - {method: stratified, name: stratified-sex, settings: {stratified.attributes: [sex]}}
seeds: [0, 1, 2]
audit:
  primary: {metric: error_rate}
shortcuts:
  inspect: true
  networks: [age, sex]
  probe: true
  saliency: [baseline, augment]
  saliency_images: 20
