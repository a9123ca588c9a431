from emma.analysis.plots.paper_figures import plot_agreement as plot_agreement
