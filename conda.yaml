# MLflow caches the environment by this file's text, so the versions stand here and not behind `-r`.
name: cry-experiments
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - anyascii==0.3.3
      - av==18.1.1
      - beautifulsoup4==4.15.0
      - filelock==4.7.0
      - huggingface-hub==2.8.0
      - jinja2==3.1.6
      - joblib==1.6.0
      - matplotlib==3.11.2
      - mlflow==3.19.0
      - numpy==2.4.6
      - openpyxl==3.1.5
      - opensmile==2.6.0
      - optuna==5.1.0
      - pandas==3.1.2
      - platformdirs==4.16.0
      - pooch==1.9.0
      - pyarrow==26.0.1
      - pydantic==2.14.4
      - pytorch-lightning==2.6.6
      - pytorch-tabnet==4.1.0
      - pyyaml==6.0.5
      - rich==15.0.0
      - safetensors==0.8.0
      - scikit-learn==1.9.1
      - scipy==1.17.1
      - sqlalchemy==2.1.10
      - threadpoolctl==3.8.0
      - torch==2.13.0
      - transformers==5.27.1
      - typer==0.31.1
