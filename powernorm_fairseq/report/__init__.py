"""`powernorm report`: tables and figures of any runs, as one page and as files for a paper."""
