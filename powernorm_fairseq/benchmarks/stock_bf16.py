"""Stock `fairseq-train` with Hydra's `common.bf16=true`. As a flag, `--bf16` would mean a TPU."""

from fairseq import options
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq_cli import train

if __name__ == "__main__":
    cfg = convert_namespace_to_omegaconf(options.parse_args_and_arch(options.get_training_parser()))
    cfg.common.bf16 = True
    train.main(cfg)
