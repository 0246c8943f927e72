# Settings, from the quick profile.

draw:
  # Infants in the cohort
  infants: 102
  # Photographs of each infant
  photographs: 3
  # Seed of the infants and their severities
  seed: 0
  # Relative numbers of normal, pre-plus and plus infants
  shares: [1.0, 1.0, 1.0]
  # Tortuosity's dependence on severity
  tortuosity:
    # Correlation with severity, from -1 to 1
    correlation: 0.97
    # A constant value that overrides the correlation
    fixed: null
  # Dilation's dependence on severity
  dilation:
    # Correlation with severity, from -1 to 1
    correlation: 0.97
    # A constant value that overrides the correlation
    fixed: null

cohort:
  # Fraction of each class's infants in the test set
  test_share: 0.3
  # Cross-validation folds in the training set
  folds: 3
  # Random seed of the split and the folds
  seed: 0

segment:
  # `bundled-v2`, `bundled-v1` (also `bundled`), or a retrained U-Net's file
  weights: bundled-v2
  # Exclude peripheral views, on which plus disease cannot be graded
  require_posterior_pole: true
  # Give a mirrored photograph the mirrored map, and equal measures
  mirror_equivariant: true

validate:
  # Columns to check for drift, besides the split; `null` is any camera column
  drift_by: null

rank:
  # Random forests, each on a bootstrap sample of patients
  forests: 100
  # Seeds the bootstrap and the forests
  seed: 0

concepts:
  # Features or imported sheet columns, or `ranking` for the top features
  names: [major_tortuosity, major_width, cti_median, cti_mean, curvature_median, curvature_mean, asd_median, apd_mean]
  # Number of features that `ranking` selects
  count: 6

opinion:
  # Monotonicity in severity per feature: 1 rising, -1 falling, 0 unconstrained; `null` uses the vessel concepts, and of a sign with a major measure only that
  directions: null
  # The fraction of the impact that an explanation covers
  depth: 0.95
  # Seeds the network's initial weights
  seed: 0

classifier:
  # `inception_v1`, a Hugging Face model or directory, or a `keras.applications` name
  network: inception_v1
  # `vessels`, `colour`, or `fused`: both, and the vessel measures
  input: vessels
  # The input's height and width, in pixels
  input_size: 224
  # The initial weights: `auto`, `imagenet`, `random` or a file
  weights: auto
  # `false` freezes the whole backbone, and fits only the last layer
  fine_tune: true
  # The last frozen layer. `auto` trains the top third; `null` trains all
  frozen_through: auto
  # The number of augmentations (90° rotations and flips), up to 8
  views: 2
  # The augmentations whose logits a prediction averages; 2 adds the mirror
  test_time_augmentations: 2
  # Initialise the last layer by logistic regression on its inputs
  fit_head_first: true
  # Give that regression one severity axis, if the classes are ordered
  ordinal: false
  # Train on the fractions of the graders' votes, where there are several
  soft_labels: false
  # `adam`, with warm-up and weight averaging, or `sgd` without momentum
  optimizer: adam
  # The number of maps per training step
  batch_size: 32
  # The maximum number of epochs; early stopping may select fewer
  epochs: 2
  # Early stopping: epochs without improvement; `null` disables it
  patience: 2
  # The same limit in maps (2 epochs or more); the lower one applies
  patience_maps: 6000
  # The minimum improvement in validation loss, in nats
  least_gain: 0.005
  # Seeds the shuffling and the augmentations
  seed: 0
  # Seeds random initial weights; each value gives a different network
  start_seed: 0
  # `auto` uses a GPU if one is visible; `gpu` requires one
  device: auto
  # `auto` is `mixed_float16` on a GPU with tensor cores, else `float32`. `fastest` also trains all layers in `mixed_bfloat16` on a CPU that has it
  precision: fastest
  # Fine-tuning uses fewer `views` if the frozen layers' outputs would take more disk; `null` is no limit
  max_cache_gb: 8.0

tune:
  # Optuna trials, each over all folds unless pruned
  trials: 8
  # Seeds Optuna's sampler
  seed: 0
  # Per hyperparameter, a number or a range `{low, high, log}`
  space:
    # Constant after the warm-up
    learning_rate: {low: 3e-07, high: 3e-05, log: true}
    # L2 penalty of the logistic regression
    head_penalty: {low: 10.0, high: 3000.0, log: true}
    # The fraction of each target spread over all classes
    label_smoothing: {low: 0.0, high: 0.1, log: false}
  # The networks to search; `null` is `classifier.network`
  networks: null
  # The inputs to search; `null` is `classifier.input`
  inputs: null
  # Also tune Inception-V1 on vessel maps, to report it beside the winner
  reference: true
  # The reference tunes `head_penalty` frozen, then tries this many learning rates on one fold; `null` fine-tunes it in every trial
  reference_learning_rates: 3
  # The reference is validated on the fewest folds, at least two, that hold this many infants of each class; `null` is all folds
  reference_patients: 50
  # Inception-V1's initial weights, if `classifier.network` is another
  inception_weights: auto

evaluate:
  # `holdout` scores one test set; `cross_validation` scores every infant
  protocol: holdout
  # Subgroup columns, or bands as in GA<28<32; `null` is any camera column
  by: null
  # The sensitivity that the screening thresholds are chosen for
  sensitivity: 0.95
  # How often, in each class, the outcome must be right or `uncertain, refer`
  coverage: 0.9
  # The non-inferiority margin against the graders. Set it before the first run
  kappa_margin: 0.1
  # The baseline's column of gestational age; `null` finds it by its header
  gestational_age: null
  # The baseline's column of birth weight; `null` finds it by its header
  birth_weight: null

attribute:
  # The probed layers, in order; `null` selects five, as Graziani et al. do
  layers: null
  # The layer for Br and per-image sensitivities; `null` is the penultimate one
  inner_layer: null
  # `avg`, `max`, `none`. Summaries use the first
  poolings: [avg, max]
  # The penalty λ; 0 is least squares, `null` cross-validates it
  ridge: null
  # Also score the network with shuffled weights
  randomised: true
  # Evaluated photographs whose vessels are edited, at 7 passes each
  edited_photographs: 18
  # How many of those also get every dose and nuisance: 14 more passes
  detailed_photographs: 4
  # Seeds the permutation tests, the weight shuffle and the edits
  seed: 0
