format_version: 2
dataset_id: EMMA-WIDE-mini-v0.4
task_id: E-DET-BOX
version: v0.4
rfgen:
  generator: emma-scenes
  commit: r3
  config:
    samples: 2048
    sample_rate_hz: 20000000.0
    carriers_hz: [2440000000.0]
    los_probability: 0.5
    aoa_deg: [-180.0, 180.0]
    snr_db: [-10.0, 20.0]
    emitters: [0, 8]
    waveforms:
    - [ocusync-control-like, elrs-lora-like, elrs-flrc-like, frsky-like, flysky-like, dsmx-like]
    - [droneid-like, fpv-video-like]
    - [wifi-like]
    - [bluetooth-like]
    - [tone-jammer, swept-jammer, pulsed-jammer, noise-jammer]
    bandwidth: [0.15, 0.6]
    roll_off: [0.2, 0.5]
    frequency_offset: [-0.45, 0.45]
    preamble: false
    transmitters:
      count: 0
      ideal: false
      seed: 1
      iq_gain_db: 1.0
      iq_phase_deg: 5.0
      oscillator_ppm: 20.0
      phase_noise_deg: [0.5, 1.5]
      leakage_dbc: [-50.0, -35.0]
      amplifier_spread: 0.05
      back_off_db: 15.0
      drift: 0.05
    receivers:
      ideal: false
      seed: 1
      iq_gain_db: 0.2
      iq_phase_deg: 1.3
      oscillator_ppm: 2.0
      phase_noise_deg: [0.5, 1.5]
      dc_dbfs: [-70.0, -55.0]
      calibration_gain_db: 0.3
      calibration_phase_deg: 3.0
      passband: [0.75, 1.0]
      corner_error: 0.032
      ripple_db: 0.5
      spurs: 3
      spur_db: [-20.0, -8.0]
      noise_mismatch_db: 1.0
      coupling: true
      load_reflection: 0.316
    adc:
      bits: 12
      level_dbfs: [-26.0, -14.0]
    channel: traced
    sectors: 3
    element: isotropic
    traffic:
      residents: 3
      waveforms: [wifi-like, bluetooth-like]
      occupancy: [0.07, 0.34]
    wideband: true
  array: {geometry: linear, num_rx: 1, rows: 1, spacing_wavelengths: 0.5}
  sites:
  - {pack: office_floor-1, hash: 
      sha256:f49d142c0d500fed896b13102264370361aa2e837cee386822c97eafdab128e5}
  - {pack: suburb-1, hash: sha256:19f0d9c03d4771a03f336a459e8bd566bdbcb9586b7cf8090134156f4ae94442}
splits:
  train: {start: 21000000, stop: 21000007, count: 8}
  dev: {start: 21500000, stop: 21500007, count: 8}
label_extraction: {boxes: 'scene[].boxes'}
target_domain: spectrum_monitoring
fitting_recipe: heads-2
