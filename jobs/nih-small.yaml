# A few thousand NIH ChestX-ray14 images on a laptop, with two DDP workers. Give the folder with --data.
name: nih-small
data:
  format: nih
  root: nih
  labels: [No Finding, Atelectasis, Cardiomegaly, Effusion, Infiltration, Pneumonia, Pneumothorax]
  attributes: [sex, age]
  image_size: 128
  # A table beside the dataset's folder whose `patient` column lists the test patients.
  # Without one, run with --set data.split.test_patients=null.
  split: {test_patients: ../nih-scores.csv}
model: {name: resnet18, pretrained: true}
train: {epochs: 4, batch_size: 32, learning_rate: 1.0e-3, workers: 2}
methods: [baseline, augment]
seeds: [0]
