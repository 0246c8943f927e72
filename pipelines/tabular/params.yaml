pipeline: tabular

table:
  # CSV, TSV, Excel or PH2_dataset.txt; null is the breast-cancer table
  file: null
  # Worksheet, if there are several
  sheet: null
  # Encoding of a text file that is not Unicode, such as cp1252
  encoding: null
  # For numbers such as 1,057 that are valid with either: point or comma
  decimal_mark: null
  # Column of classes
  target: diagnosis
  # Classes, lowest first; [] if they are unordered
  classes: [benign, malignant]
  # Features whose increase favours a higher class
  rising: [mean radius, mean texture, mean perimeter, mean area, mean smoothness, mean concavity, mean concave points, worst radius, worst texture, worst perimeter, worst area, worst smoothness, worst concavity, worst concave points]
  # Features whose increase favours a lower class
  falling: []
  # Unconstrained features that look like ids, but are not
  free: []
  # Column of patient ids, which group the folds and similar cases
  patient_column: null
  # Whether ids such as 007 and 7 are one patient: same or different
  similar_ids: null
  # Columns that are not features
  ignore: []

compare:
  # Stratified outer cross-validation folds, which give all metrics
  folds: 10
  # Repetitions of cross-validation with new folds
  repeats: 1
  # Seed of the folds, searches and initial weights
  seed: 0
  # Fraction of the features' impact that an explanation keeps
  depth: 0.95
  # Networks whose log-odds are averaged, in each model
  ensemble_size: 5
  # L2 penalty of the default network, and of the first trial
  penalty: 6.0
  # Maximum depth of the baseline decision tree
  tree_levels: 4
  # Hyperparameter search on each outer fold's training rows
  search:
    # Trials per outer fold. The first uses the default hyperparameters
    trials: 12
    # Inner cross-validation folds, which score each trial by log loss
    folds: 4
