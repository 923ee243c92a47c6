# How text is prepared. Fairseq's schema has no place for this, so it stands apart from the recipes.
# The smaller of a corpus's and a scale's value applies. Override with data.subwords=N or data.train_lines=N.
corpus:
  iwslt14: { subwords: 10000 }
  wmt14: { subwords: 32768 }
  wmt16: { subwords: 32768 }
  translation: { subwords: 8000 }
  lm: { subwords: 8000 }
  # The other language-model corpora keep their published words.
scale:
  cpu: { subwords: 4000, train_lines: 200000 }
  smoke: { subwords: 1000, train_lines: 10000 }
  quickstart: { subwords: 1000 }
