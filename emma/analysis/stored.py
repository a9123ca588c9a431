from emma.analysis.sources import open_predictions as open_predictions
