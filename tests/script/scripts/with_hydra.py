import logging

import hydra

log = logging.getLogger(__name__)


@hydra.main(version_base=None, config_path=".", config_name="with_hydra")
def main(cfg):
    assert cfg.note in ("plain", "it's a, b=\\") and cfg.decay is None and cfg.layers == [4, 8], cfg
    for epoch in range(cfg.epochs):
        log.info("Epoch %d | val/loss: %.4f", epoch, cfg.optimizer.lr / (epoch + 1))


if __name__ == "__main__":
    main()
