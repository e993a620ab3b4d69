# "The Impact of Preprocessing Methods on Racial Encoding and Model Robustness in CXR Diagnosis": lung
# masking, lung cropping and CLAHE, trained on MIMIC-CXR and tested on CheXpert too.
name: paper3
data:
  format: mimic
  root: mimic-cxr-jpg
  labels: [No Finding, Atelectasis, Cardiomegaly, Consolidation, Edema, Enlarged Cardiomediastinum,
           Lung Lesion, Lung Opacity, Pleural Effusion, Pneumonia, Pneumothorax]
  attributes: [race]
  keep_groups: &races {race: [White, Black, Asian, Hispanic]}
  recode: {race: {PORTUGUESE: Hispanic}}
  race_conflicts: first
  one_image_per_patient: true
  split: {positives_per_group: 35, validation: 0.05}
  masks: {chexmask: [MIMIC-CXR-JPG.csv], least_rca: 0.7}  # from CheXmask, relative to root
  image_size: 224
  equalize: false
external:
  chexpert:
    format: chexpert
    root: CheXpert-v1.0
    hispanic: other-races
    keep_groups: *races
    one_image_per_patient: true
    masks: {chexmask: [CheXpert.csv], least_rca: 0.7}
model: {name: densenet121.tv_in1k, keep_classifier: true}
train:
  optimizer: adamw
  learning_rate: 1.0e-4
  final_learning_rate: 1.0e-6
  weight_decay: 1.0e-3
  schedule: cosine
  label_smoothing: 0.1
  batch_size: 8
  epochs: 30
  patience: 5
  monitor: weighted-auroc
methods:
  - method: jitter
    name: baseline
    settings: &light {jitter.vertical_flip: 0.3, jitter.degrees: 10, jitter.shift_x: 0, jitter.shift_y: 0, jitter.zoom: 0}
  - {method: jitter+mask, name: masking, settings: *light}
  - {method: jitter+crop, name: cropping, settings: *light}
  - {method: jitter+clahe, name: clahe, settings: *light}
seeds: [0, 1, 2, 3, 4]
audit:
  primary: {metric: auroc}
shortcuts: {probe: true}
