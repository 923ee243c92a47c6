# What is compared, and by what rule. This was committed before the runs that it judges.
# Only seed 1 of ln and pn on PTB, and of ln on IWSLT14, had been seen on these recipes (checks.csv).
#
# A contrast is the mean over seeds of one norm's test score minus another's, with all else alike.
# It is "better" or "worse" if it is significant at 5% after Holm's correction over its question's contrasts,
# "equal" if its 95% interval lies within the margin, and otherwise "undecided".
# The first question takes five seeds, and up to eight by `margin`. Values are tuned on the validation set.
# A contrast counts once. If a later baseline happens to repeat it on other hardware, the first runs stand.
margins:
  perplexity: 1.0
  tokenized_bleu: 0.3
  entity_f1: 0.5
  accuracy: 0.5

questions:
  lead: # Does PN beat LN, and is that its batch statistic or its layer scale?
    pairs: [pn - ln, layer_scale - ln, pn - layer_scale, rms - ln, bn - ln]
  tuning: # Does a swap need re-tuning? Each norm has its own best learning rate.
    tuned: true
    pairs: [pn - ln, layer_scale - ln, pn - layer_scale, rms - ln, bn - ln]
  fluctuation: # Do fluctuating statistics cause BN's loss?
    with: [model.mixed_batches, model.reestimate, model.norm_eval_batch_stats]
    pairs: [bn - ln]
  centring: # Is centring the fragile half, and does RBN repair BN?
    pairs: [pn_v - bn_scaled, pn - pn_v, bn_scaled - bn, rbn - bn, rbn - ln]
  layer_scale: # What is PN without its layer scale?
    with: [model.norm_groups]
    pairs: [pn - ln]
  newer: # How do the newer ones do?
    pairs: [none - ln, ln_simple - ln, scalenorm - ln, un - ln]
  dyt: # With its α tuned.
    tuned: true
    pairs: [dyt - ln]
  placement:
    with: [model.placement]
    pairs: [pn - ln]
  paper: # The first question at `paper` scale, with three seeds. Added after PTB's `cpu` runs, and before its own.
    scale: paper
    pairs: [pn - ln, layer_scale - ln, pn - layer_scale, bn - ln]
