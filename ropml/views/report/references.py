"""The publications that a study's methods can cite."""

REFERENCES = {
    "calibration": "Guo C, Pleiss G, Sun Y, Weinberger KQ. On calibration of modern neural "
    "networks. ICML 2017; PMLR 70:1321–1330.",
    "concepts": "Graziani M, Andrearczyk V, Müller H. Deep learning interpretability: measuring "
    "the relevance of clinical concepts in convolutional neural networks features. In: State of "
    "the Art in Neural Networks and Their Applications. Elsevier; 2023:157–192.",
    "conformal": "Lee Y, Barber RF, Willett R. Distribution-free inference with hierarchical data. "
    "arXiv:2306.06342; 2023.",
    "dinov2": "Oquab M, et al. DINOv2: learning robust visual features without supervision. "
    "Transactions on Machine Learning Research 2024.",
    "inception_v1": "Szegedy C, et al. Going deeper with convolutions. CVPR 2015:1–9.",
    "intervals": "Clopper CJ, Pearson ES. The use of confidence or fiducial limits illustrated in "
    "the case of the binomial. Biometrika 1934;26:404–413.",
    "monotonic": "Silva W, Fernandes K, Cardoso MJ, Cardoso JS. Towards complementary explanations "
    "using deep neural networks. LNCS 11038; 2018:133–140.",
    "nesting": "Varma S, Simon R. Bias in error estimation when using cross-validation for model "
    "selection. BMC Bioinformatics 2006;7:91.",
    "optuna": "Akiba T, Sano S, Yanase T, Ohta T, Koyama M. Optuna: a next-generation "
    "hyperparameter optimization framework. KDD 2019:2623–2631.",
    "tripod": "Collins GS, Moons KGM, Dhiman P, et al. TRIPOD+AI statement: updated guidance for "
    "reporting clinical prediction models that use regression or machine learning methods. BMJ "
    "2024;385:e078378.",
    "unet": "Ronneberger O, Fischer P, Brox T. U-Net: convolutional networks for biomedical image "
    "segmentation. MICCAI 2015; LNCS 9351:234–241.",
    "youden": "Youden WJ. Index for rating diagnostic tests. Cancer 1950;3:32–35.",
}


class Bibliography:
    """Numbers references in the order in which they are first cited."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def cite_reference(self, key: str) -> str:
        """Return the citation of `REFERENCES[key]`, such as "[2]"."""
        return f"[{self._numbers.setdefault(key, len(self._numbers) + 1)}]"

    def list_references(self) -> list[str]:
        return [f"[{number}] {REFERENCES[key]}" for key, number in self._numbers.items()]
