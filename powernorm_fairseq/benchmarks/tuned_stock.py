"""Stock `fairseq-train` at its fastest, with the settings that no flag reaches."""

import logging

import torch
from fairseq import options
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq_cli import train

if __name__ == "__main__":
    logging.basicConfig(format="%(name)s | %(message)s", level=logging.INFO, force=True)  # as its rates are read
    cfg = convert_namespace_to_omegaconf(options.parse_args_and_arch(options.get_training_parser()))
    if torch.cuda.is_available():
        torch.backends.cuda.enable_cudnn_sdp(False)  # it builds a plan for each batch shape, which would flatter us
    else:
        cfg.common.bf16 = True  # as Hydra can; the flag --bf16 would mean a TPU
    train.main(cfg)
