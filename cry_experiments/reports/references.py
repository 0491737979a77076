"""The works that a methods paragraph may cite."""

REFERENCES = {
    "Agresti & Coull, 1998": 'Agresti, A., & Coull, B. A. (1998). Approximate is better than "exact" for interval '
    "estimation of binomial proportions. *The American Statistician, 52*(2), 119–126.",
    "Akiba et al., 2019": "Akiba, T., Sano, S., Yanase, T., Ohta, T., & Koyama, M. (2019). Optuna: A next-generation "
    "hyperparameter optimization framework. *Proceedings of KDD 2019*, 2623–2631.",
    "Arik & Pfister, 2021": "Arik, S. Ö., & Pfister, T. (2021). TabNet: Attentive interpretable tabular learning. "
    "*Proceedings of the AAAI Conference on Artificial Intelligence, 35*(8), 6679–6687.",
    "Baevski et al., 2020": "Baevski, A., Zhou, Y., Mohamed, A., & Auli, M. (2020). wav2vec 2.0: A framework for "
    "self-supervised learning of speech representations. *Advances in Neural Information Processing Systems, 33*, "
    "12449–12460.",
    "Bell & McCaffrey, 2002": "Bell, R. M., & McCaffrey, D. F. (2002). Bias reduction in standard errors for linear "
    "regression with multi-stage samples. *Survey Methodology, 28*(2), 169–181.",
    "Breiman, 2001": "Breiman, L. (2001). Random forests. *Machine Learning, 45*(1), 5–32.",
    "Chen et al., 2022": "Chen, S., Wang, C., Chen, Z., et al. (2022). WavLM: Large-scale self-supervised pre-training "
    "for full stack speech processing. *IEEE Journal of Selected Topics in Signal Processing, 16*(6), 1505–1518.",
    "Dehak et al., 2011": "Dehak, N., Kenny, P., Dehak, R., Dumouchel, P., & Ouellet, P. (2011). Front-end factor "
    "analysis for speaker verification. *IEEE Transactions on Audio, Speech, and Language Processing, 19*(4), 788–798.",
    "Eyben et al., 2010": "Eyben, F., Wöllmer, M., & Schuller, B. (2010). openSMILE: The Munich versatile and fast "
    "open-source audio feature extractor. *Proceedings of ACM Multimedia 2010*, 1459–1462.",
    "Eyben et al., 2016": "Eyben, F., Scherer, K. R., Schuller, B. W., et al. (2016). The Geneva Minimalistic Acoustic "
    "Parameter Set (GeMAPS) for voice research and affective computing. *IEEE Transactions on Affective Computing, "
    "7*(2), 190–202.",
    "Hall, 2000": "Hall, M. A. (2000). Correlation-based feature selection for discrete and numeric class machine "
    "learning. *Proceedings of ICML 2000*, 359–366.",
    "He et al., 2016": "He, K., Zhang, X., Ren, S., & Sun, J. (2016). Deep residual learning for image recognition. "
    "*Proceedings of CVPR 2016*, 770–778.",
    "Ho, 1998": "Ho, T. K. (1998). The random subspace method for constructing decision forests. *IEEE Transactions "
    "on Pattern Analysis and Machine Intelligence, 20*(8), 832–844.",
    "Holm, 1979": "Holm, S. (1979). A simple sequentially rejective multiple test procedure. *Scandinavian Journal of "
    "Statistics, 6*(2), 65–70.",
    "Hothorn et al., 2008": "Hothorn, T., Bretz, F., & Westfall, P. (2008). Simultaneous inference in general "
    "parametric models. *Biometrical Journal, 50*(3), 346–363.",
    "Hsu et al., 2021": "Hsu, W.-N., Bolte, B., Tsai, Y.-H. H., Lakhotia, K., Salakhutdinov, R., & Mohamed, A. (2021). "
    "HuBERT: Self-supervised speech representation learning by masked prediction of hidden units. *IEEE/ACM "
    "Transactions on Audio, Speech, and Language Processing, 29*, 3451–3460.",
    "Jadoul et al., 2018": "Jadoul, Y., Thompson, B., & de Boer, B. (2018). Introducing Parselmouth: A Python "
    "interface to Praat. *Journal of Phonetics, 71*, 1–15.",
    "Møller, 1993": "Møller, M. F. (1993). A scaled conjugate gradient algorithm for fast supervised learning. "
    "*Neural Networks, 6*(4), 525–533.",
    "Obuchowski, 1997": "Obuchowski, N. A. (1997). Nonparametric analysis of clustered ROC curve data. *Biometrics, "
    "53*(2), 567–578.",
    "Perronnin et al., 2010": "Perronnin, F., Sánchez, J., & Mensink, T. (2010). Improving the Fisher kernel for "
    "large-scale image classification. *Proceedings of ECCV 2010*, 143–156.",
    "Radford et al., 2023": "Radford, A., Kim, J. W., Xu, T., Brockman, G., McLeavey, C., & Sutskever, I. (2023). "
    "Robust speech recognition via large-scale weak supervision. *Proceedings of ICML 2023*, 28492–28518.",
    "Reynolds et al., 2000": "Reynolds, D. A., Quatieri, T. F., & Dunn, R. B. (2000). Speaker verification using "
    "adapted Gaussian mixture models. *Digital Signal Processing, 10*(1–3), 19–41.",
    "Schuller et al., 2013": "Schuller, B., Steidl, S., Batliner, A., et al. (2013). The INTERSPEECH 2013 "
    "Computational Paralinguistics Challenge: Social signals, conflict, emotion, autism. *Proceedings of Interspeech "
    "2013*, 148–152.",
    "Schuller et al., 2016": "Schuller, B., Steidl, S., Batliner, A., et al. (2016). The INTERSPEECH 2016 "
    "Computational Paralinguistics Challenge: Deception, sincerity & native language. *Proceedings of Interspeech "
    "2016*, 2001–2005.",
    "Tsamardinos et al., 2018": "Tsamardinos, I., Greasidou, E., & Borboudakis, G. (2018). Bootstrapping the "
    "out-of-sample predictions for efficient and accurate cross-validation. *Machine Learning, 107*(12), 1895–1922.",
}
"""Each work's full reference, by the words that cite it in the text."""
