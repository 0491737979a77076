BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('v3.2.0.a');
CREATE TABLE studies (
	study_id INTEGER NOT NULL, 
	study_name VARCHAR(512) NOT NULL, 
	PRIMARY KEY (study_id)
);
INSERT INTO "studies" VALUES(1,'released');
INSERT INTO "studies" VALUES(2,'released-tabnet');
CREATE TABLE study_directions (
	study_direction_id INTEGER NOT NULL, 
	direction VARCHAR(8) NOT NULL, 
	study_id INTEGER NOT NULL, 
	objective INTEGER NOT NULL, 
	PRIMARY KEY (study_direction_id), 
	UNIQUE (study_id, objective), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "study_directions" VALUES(1,'MAXIMIZE',1,0);
INSERT INTO "study_directions" VALUES(2,'MAXIMIZE',2,0);
CREATE TABLE study_system_attributes (
	study_system_attribute_id INTEGER NOT NULL, 
	study_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (study_system_attribute_id), 
	UNIQUE (study_id, "key"), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
CREATE TABLE study_user_attributes (
	study_user_attribute_id INTEGER NOT NULL, 
	study_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (study_user_attribute_id), 
	UNIQUE (study_id, "key"), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "study_user_attributes" VALUES(1,1,'cry','{"format_version": 2, "identity": {"model": "linear_svc", "data": "102 clips with the fingerprint 25af3d10ab17e5f6", "folds": "5 by subject with the fingerprint d35f102a84cc7130", "features": "egemaps", "level": "normalise", "augment": "none", "copies": "0", "noise": "none", "seed": "0", "setting select": "none", "setting keep": "1024", "setting mcgp_population": "30", "setting mcgp_generations": "15", "setting mcgp_weight_generations": "20", "setting mcgp_target": "1", "setting class_weight": "balanced", "setting scale": "standard", "setting clip": "3", "setting C": "auto", "setting solver": "lbfgs", "setting max_iter": "1000", "setting tol": "0.0001", "search space of C": "1e-05 to 1.0, logarithmic"}}');
INSERT INTO "study_user_attributes" VALUES(2,1,'workers','{"4c19d2415aae41dea24bea5e3b4fb53e": "local"}');
INSERT INTO "study_user_attributes" VALUES(3,1,'run_id','"afcd12ec25154170a519a50aaf744c70"');
INSERT INTO "study_user_attributes" VALUES(4,1,'winner','{"run_id": "458d8f71afe945d38f4d1ee7851592f4", "trials": 2, "options": {}}');
INSERT INTO "study_user_attributes" VALUES(5,2,'cry','{"format_version": 2, "identity": {"model": "tabnet", "data": "102 clips with the fingerprint 25af3d10ab17e5f6", "folds": "2 by subject with the fingerprint c22f197fcab85752", "features": "egemaps", "level": "normalise", "augment": "none", "copies": "0", "noise": "none", "seed": "0", "setting select": "anova", "setting keep": "4096", "setting mcgp_population": "30", "setting mcgp_generations": "15", "setting mcgp_weight_generations": "20", "setting mcgp_target": "1", "setting class_weight": "balanced", "setting scale": "standard", "setting clip": "3", "setting epochs": "auto", "setting steps": "150", "setting batch_size": "128", "setting last_batch": "even", "setting learning_rate": "0.08", "setting schedule": "one_cycle", "setting decay": "0.95", "setting decay_epochs": "20", "setting weight_decay": "0.2", "setting gradient_clip": "0", "setting mixup": "1", "setting input_noise": "1", "setting validation_share": "0", "setting patience": "0", "setting monitor": "val_uar", "setting n_d": "32", "setting n_a": "4", "setting n_steps": "1", "setting gamma": "1.3", "setting n_independent": "2", "setting n_shared": "1", "setting lambda_sparse": "0", "setting mask_type": "sparsemax", "setting mask_gain": "0.0005", "setting virtual_batch_size": "128", "setting momentum": "0.1", "search space of n_d": "8 to 48, logarithmic", "search space of n_a": "2 to 16, logarithmic", "search space of n_steps": "1 to 2", "search space of gamma": "1.0 to 2.0", "search space of lambda_sparse": "0.0 | 0.0001 | 0.001", "search space of mask_type": "sparsemax | entmax", "search space of mask_gain": "0.0001 to 0.01, logarithmic", "search space of learning_rate": "0.02 to 0.15, logarithmic", "search space of batch_size": "64 | 128", "search space of virtual_batch_size": "64 | 128", "search space of weight_decay": "0.0 to 0.5", "search space of mixup": "0.2 to 2.0", "search space of input_noise": "0.5 to 2.0", "search space of keep": "1024 to 4096, logarithmic"}}');
INSERT INTO "study_user_attributes" VALUES(6,2,'workers','{"9052274942f94e1992eb45b96178b377": "local"}');
INSERT INTO "study_user_attributes" VALUES(7,2,'run_id','"c0da6aca5553491eab3f89b5d390458c"');
INSERT INTO "study_user_attributes" VALUES(8,2,'winner','{"run_id": "da5b506477cf40fa9ed15310d02384bb", "trials": 2, "options": {}}');
CREATE TABLE trial_heartbeats (
	trial_heartbeat_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	heartbeat DATETIME NOT NULL, 
	PRIMARY KEY (trial_heartbeat_id), 
	UNIQUE (trial_id), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
CREATE TABLE trial_intermediate_values (
	trial_intermediate_value_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	step INTEGER NOT NULL, 
	intermediate_value FLOAT, 
	intermediate_value_type VARCHAR(7) NOT NULL, 
	PRIMARY KEY (trial_intermediate_value_id), 
	UNIQUE (trial_id, step), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_intermediate_values" VALUES(1,1,1,9.66666666666666674068e-01,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(2,1,2,9.82456140350877138445e-01,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(3,1,3,9.87654320987654266161e-01,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(4,1,4,9.69230769230769340083e-01,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(5,1,5,9.67592592592592559697e-01,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(6,2,1,8.66666666666666696272e-01,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(7,2,2,9.29824561403508886847e-01,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(8,2,3,9.50617283950617397714e-01,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(9,2,4,9.43589743589743457086e-01,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(10,2,5,9.46759259259259189356e-01,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(11,3,1,0.96,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(12,3,2,9.65277777777777790113e-01,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(13,4,1,9.86666666666666691831e-01,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(14,4,2,9.72222222222222209886e-01,'FINITE');
CREATE TABLE trial_params (
	param_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	param_name VARCHAR(512), 
	param_value FLOAT, 
	distribution_json TEXT, 
	PRIMARY KEY (param_id), 
	UNIQUE (trial_id, param_name), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_params" VALUES(1,2,'C',1.21649414641518426906e-03,'{"name": "FloatDistribution", "attributes": {"step": null, "low": 1e-05, "high": 1.0, "log": true}}');
INSERT INTO "trial_params" VALUES(2,3,'n_d',32.0,'{"name": "IntDistribution", "attributes": {"log": true, "step": 1, "low": 8, "high": 48}}');
INSERT INTO "trial_params" VALUES(3,3,'n_a',4.0,'{"name": "IntDistribution", "attributes": {"log": true, "step": 1, "low": 2, "high": 16}}');
INSERT INTO "trial_params" VALUES(4,3,'n_steps',1.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 1, "high": 2}}');
INSERT INTO "trial_params" VALUES(5,3,'gamma',1.3,'{"name": "FloatDistribution", "attributes": {"step": null, "low": 1.0, "high": 2.0, "log": false}}');
INSERT INTO "trial_params" VALUES(6,3,'lambda_sparse',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [0.0, 0.0001, 0.001]}}');
INSERT INTO "trial_params" VALUES(7,3,'mask_type',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": ["sparsemax", "entmax"]}}');
INSERT INTO "trial_params" VALUES(8,3,'mask_gain',0.0005,'{"name": "FloatDistribution", "attributes": {"step": null, "low": 0.0001, "high": 0.01, "log": true}}');
INSERT INTO "trial_params" VALUES(9,3,'learning_rate',0.08,'{"name": "FloatDistribution", "attributes": {"step": null, "low": 0.02, "high": 0.15, "log": true}}');
INSERT INTO "trial_params" VALUES(10,3,'batch_size',1.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [64, 128]}}');
INSERT INTO "trial_params" VALUES(11,3,'virtual_batch_size',1.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [64, 128]}}');
INSERT INTO "trial_params" VALUES(12,3,'weight_decay',0.2,'{"name": "FloatDistribution", "attributes": {"step": null, "low": 0.0, "high": 0.5, "log": false}}');
INSERT INTO "trial_params" VALUES(13,3,'mixup',1.0,'{"name": "FloatDistribution", "attributes": {"step": null, "low": 0.2, "high": 2.0, "log": false}}');
INSERT INTO "trial_params" VALUES(14,3,'input_noise',1.0,'{"name": "FloatDistribution", "attributes": {"step": null, "low": 0.5, "high": 2.0, "log": false}}');
INSERT INTO "trial_params" VALUES(15,3,'keep',4096.0,'{"name": "IntDistribution", "attributes": {"log": true, "step": 1, "low": 1024, "high": 4096}}');
INSERT INTO "trial_params" VALUES(16,4,'n_d',16.0,'{"name": "IntDistribution", "attributes": {"log": true, "step": 1, "low": 8, "high": 48}}');
INSERT INTO "trial_params" VALUES(17,4,'n_a',8.0,'{"name": "IntDistribution", "attributes": {"log": true, "step": 1, "low": 2, "high": 16}}');
INSERT INTO "trial_params" VALUES(18,4,'n_steps',1.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 1, "high": 2}}');
INSERT INTO "trial_params" VALUES(19,4,'gamma',1.30233257263183976881e+00,'{"name": "FloatDistribution", "attributes": {"step": null, "low": 1.0, "high": 2.0, "log": false}}');
INSERT INTO "trial_params" VALUES(20,4,'lambda_sparse',2.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [0.0, 0.0001, 0.001]}}');
INSERT INTO "trial_params" VALUES(21,4,'mask_type',1.0,'{"name": "CategoricalDistribution", "attributes": {"choices": ["sparsemax", "entmax"]}}');
INSERT INTO "trial_params" VALUES(22,4,'mask_gain',1.19573094297163728949e-03,'{"name": "FloatDistribution", "attributes": {"step": null, "low": 0.0001, "high": 0.01, "log": true}}');
INSERT INTO "trial_params" VALUES(23,4,'learning_rate',4.65426253463829750489e-02,'{"name": "FloatDistribution", "attributes": {"step": null, "low": 0.02, "high": 0.15, "log": true}}');
INSERT INTO "trial_params" VALUES(24,4,'batch_size',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [64, 128]}}');
INSERT INTO "trial_params" VALUES(25,4,'virtual_batch_size',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [64, 128]}}');
INSERT INTO "trial_params" VALUES(26,4,'weight_decay',3.35233755089201113097e-01,'{"name": "FloatDistribution", "attributes": {"step": null, "low": 0.0, "high": 0.5, "log": false}}');
INSERT INTO "trial_params" VALUES(27,4,'mixup',9.51148644260828568519e-01,'{"name": "FloatDistribution", "attributes": {"step": null, "low": 0.2, "high": 2.0, "log": false}}');
INSERT INTO "trial_params" VALUES(28,4,'input_noise',1.33803474266862743036e+00,'{"name": "FloatDistribution", "attributes": {"step": null, "low": 0.5, "high": 2.0, "log": false}}');
INSERT INTO "trial_params" VALUES(29,4,'keep',1244.0,'{"name": "IntDistribution", "attributes": {"log": true, "step": 1, "low": 1024, "high": 4096}}');
CREATE TABLE trial_system_attributes (
	trial_system_attribute_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (trial_system_attribute_id), 
	UNIQUE (trial_id, "key"), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_system_attributes" VALUES(1,1,'fixed_params','{}');
INSERT INTO "trial_system_attributes" VALUES(2,3,'fixed_params','{"n_d": 32, "n_a": 4, "n_steps": 1, "gamma": 1.3, "lambda_sparse": 0, "mask_type": "sparsemax", "mask_gain": 0.0005, "learning_rate": 0.08, "batch_size": 128, "virtual_batch_size": 128, "weight_decay": 0.2, "mixup": 1, "input_noise": 1, "keep": 4096}');
CREATE TABLE trial_user_attributes (
	trial_user_attribute_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (trial_user_attribute_id), 
	UNIQUE (trial_id, "key"), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_user_attributes" VALUES(1,1,'host','"local"');
INSERT INTO "trial_user_attributes" VALUES(2,1,'worker','"4c19d2415aae41dea24bea5e3b4fb53e"');
INSERT INTO "trial_user_attributes" VALUES(3,1,'run_id','"4e3063a059374fd3ac19a37e42322df7"');
INSERT INTO "trial_user_attributes" VALUES(4,1,'resolved','{"C": 0.014204545454545454}');
INSERT INTO "trial_user_attributes" VALUES(5,2,'host','"local"');
INSERT INTO "trial_user_attributes" VALUES(6,2,'worker','"4c19d2415aae41dea24bea5e3b4fb53e"');
INSERT INTO "trial_user_attributes" VALUES(7,2,'run_id','"9404aed6af2d46a6815de2deaad9381a"');
INSERT INTO "trial_user_attributes" VALUES(8,2,'resolved','{"C": 0.0012164941464151843}');
INSERT INTO "trial_user_attributes" VALUES(9,3,'host','"local"');
INSERT INTO "trial_user_attributes" VALUES(10,3,'worker','"9052274942f94e1992eb45b96178b377"');
INSERT INTO "trial_user_attributes" VALUES(11,3,'run_id','"2dc609fab956462b8d92c897229e2d3a"');
INSERT INTO "trial_user_attributes" VALUES(12,3,'resolved','{"epochs": 150}');
INSERT INTO "trial_user_attributes" VALUES(13,4,'host','"local"');
INSERT INTO "trial_user_attributes" VALUES(14,4,'worker','"9052274942f94e1992eb45b96178b377"');
INSERT INTO "trial_user_attributes" VALUES(15,4,'run_id','"950430781b3c4d9c847f88c59dc18986"');
INSERT INTO "trial_user_attributes" VALUES(16,4,'resolved','{"epochs": 150}');
CREATE TABLE trial_values (
	trial_value_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	objective INTEGER NOT NULL, 
	value FLOAT, 
	value_type VARCHAR(7) NOT NULL, 
	PRIMARY KEY (trial_value_id), 
	UNIQUE (trial_id, objective), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_values" VALUES(1,1,0,9.67592592592592559697e-01,'FINITE');
INSERT INTO "trial_values" VALUES(2,2,0,9.46759259259259189356e-01,'FINITE');
INSERT INTO "trial_values" VALUES(3,3,0,9.65277777777777790113e-01,'FINITE');
INSERT INTO "trial_values" VALUES(4,4,0,9.72222222222222209886e-01,'FINITE');
CREATE TABLE trials (
	trial_id INTEGER NOT NULL, 
	number INTEGER, 
	study_id INTEGER, 
	state VARCHAR(8) NOT NULL, 
	datetime_start DATETIME, 
	datetime_complete DATETIME, 
	PRIMARY KEY (trial_id), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "trials" VALUES(1,0,1,'COMPLETE','2027-01-02 11:18:22.640370','2027-01-02 11:18:22.918758');
INSERT INTO "trials" VALUES(2,1,1,'COMPLETE','2027-01-02 11:18:22.926397','2027-01-02 11:18:23.213356');
INSERT INTO "trials" VALUES(3,0,2,'COMPLETE','2027-01-02 11:18:25.308776','2027-01-02 11:18:26.220543');
INSERT INTO "trials" VALUES(4,1,2,'COMPLETE','2027-01-02 11:18:26.228168','2027-01-02 11:18:27.141552');
CREATE TABLE version_info (
	version_info_id INTEGER NOT NULL, 
	schema_version INTEGER, 
	library_version VARCHAR(256), 
	PRIMARY KEY (version_info_id), 
	CHECK (version_info_id=1)
);
INSERT INTO "version_info" VALUES(1,12,'5.1.0');
CREATE UNIQUE INDEX ix_studies_study_name ON studies (study_name);
CREATE INDEX ix_trials_study_id ON trials (study_id);
COMMIT;
