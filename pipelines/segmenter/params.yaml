pipeline: segmenter

prepare:
  # Root directory of the sources
  folder: data
  # Mask datasets, by name
  sources:
    chase: {photos: [chase-db1/**/Image_*.jpg], masks: ['{name}_1stHO.png'], kind: vessels, child: Image_\d+, held_out: false}
    hrf: {photos: [hrf/**/images/*], masks: ['../manual1/{name}.*'], kind: vessels, child: null, held_out: false}
    fives: {photos: [fives/**/Original/*, fives/images/*], masks: ['../Ground truth/{name}.*', '../masks/{name}.*'], kind: vessels, child: null, held_out: true}
    retcam: {photos: ['hvdropdb/**/Ret[Cc]am_Vessels_images/*'], masks: ['../Ret[Cc]am_Vessels_masks/{name}.*'], kind: strokes, child: null, held_out: false}
    neo: {photos: [hvdropdb/**/Neo_Vessels_images/*], masks: ['../Neo_Vessels_masks/{name}.*'], kind: strokes, child: null, held_out: false}
    retcam_disc: {photos: ['hvdropdb/**/Ret[Cc]am_OpticDisc_images/*'], masks: ['../Ret[Cc]am_OpticDisc_masks/{name}.*'], kind: disc, child: null, held_out: false}
    neo_disc: {photos: [hvdropdb/**/Neo_OpticDisc_images/*], masks: ['../Neo_OpticDisc_masks/{name}.*'], kind: disc, child: null, held_out: false}
  # Number of synthetic retinas
  synthetic: 160
  # Validation fraction of groups
  validation: 0.125
  # Test fraction of groups
  test: 0.25
  # Seed of the split
  seed: 0

vessels:
  # random, bundled-v2, bundled-v1 (also bundled), or a file to fine-tune
  start: random
  # Number of batches. 0 keeps the initial weights
  steps: 60000
  # Patches per batch. A vessel patch has two views
  batch_size: 4
  # Peak of the cosine decay schedule
  learning_rate: 0.002
  # Relative sampling weight of each source. The default weight is 1
  shares: {chase: 1.2, hrf: 0.8, retcam: 1.1, neo: 1.5, synthetic: 0.9}
  # `auto` is `mixed_bfloat16` on a CPU that has it, else `float32`
  precision: auto
  # Seed of the initial weights and the patches
  seed: 0

disc:
  # random, bundled-v2, bundled-v1 (also bundled), or a file to fine-tune
  start: random
  # Number of batches. 0 keeps the initial weights
  steps: 12000
  # Patches per batch. A vessel patch has two views
  batch_size: 8
  # Peak of the cosine decay schedule
  learning_rate: 0.002
  # Relative sampling weight of each source. The default weight is 1
  shares: {synthetic_disc: 0.7}
  # `auto` is `mixed_bfloat16` on a CPU that has it, else `float32`
  precision: auto
  # Seed of the initial weights and the patches
  seed: 0

evaluate:
  # Select models on validation. Evaluate on test once, at the end
  split: validation
