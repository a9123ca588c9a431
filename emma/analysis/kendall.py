from emma.analysis.agreement import kendall_tau as kendall_tau
