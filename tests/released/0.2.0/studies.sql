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
INSERT INTO "study_user_attributes" VALUES(1,1,'cry','{"format_version": 1, "identity": {"model": "linear_svc", "data": "102 clips with the fingerprint 25af3d10ab17e5f6", "folds": "5 by subject with the fingerprint d35f102a84cc7130", "features": "egemaps", "seed": "0", "setting select": "none", "setting keep": "1024", "setting mcgp_population": "30", "setting mcgp_generations": "15", "setting mcgp_weight_generations": "20", "setting mcgp_target": "1", "setting class_weight": "balanced", "setting scale": "standard", "setting clip": "3", "setting C": "auto", "setting solver": "lbfgs", "setting max_iter": "1000", "setting tol": "0.0001", "search space of C": "1e-05 to 1.0, logarithmic"}}');
INSERT INTO "study_user_attributes" VALUES(2,1,'run_id','"dc1e18b76d2c4df0abb24cdb8a5e7976"');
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
INSERT INTO "trial_intermediate_values" VALUES(5,1,5,9.74537037037036868447e-01,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(6,2,1,9.33333333333333237114e-01,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(7,2,2,9.64912280701754387912e-01,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(8,2,3,9.75308641975308643345e-01,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(9,2,4,0.982905982905983,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(10,2,5,9.79166666666666629659e-01,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(11,3,1,9.66666666666666674068e-01,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(12,3,2,9.40789473684210508785e-01,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(13,3,3,9.59876543209876476048e-01,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(14,3,4,9.47008547008547085788e-01,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(15,3,5,9.56018518518518489734e-01,'FINITE');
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
INSERT INTO "trial_params" VALUES(2,3,'C',0.0399597228313506,'{"name": "FloatDistribution", "attributes": {"step": null, "low": 1e-05, "high": 1.0, "log": true}}');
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
INSERT INTO "trial_user_attributes" VALUES(2,1,'worker','"0de88e245c544451a01a1563484ef215"');
INSERT INTO "trial_user_attributes" VALUES(3,1,'run_id','"0d0594060d534e78840df405e8a9444f"');
INSERT INTO "trial_user_attributes" VALUES(4,2,'host','"local"');
INSERT INTO "trial_user_attributes" VALUES(5,2,'worker','"0de88e245c544451a01a1563484ef215"');
INSERT INTO "trial_user_attributes" VALUES(6,2,'run_id','"d5830f0d576e41178e28b1c2e77f6df4"');
INSERT INTO "trial_user_attributes" VALUES(7,3,'host','"local"');
INSERT INTO "trial_user_attributes" VALUES(8,3,'worker','"0de88e245c544451a01a1563484ef215"');
INSERT INTO "trial_user_attributes" VALUES(9,3,'run_id','"38063abbba8446a6ba40929cf6cdce99"');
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
INSERT INTO "trial_values" VALUES(1,1,0,9.74537037037036868447e-01,'FINITE');
INSERT INTO "trial_values" VALUES(2,2,0,9.79166666666666629659e-01,'FINITE');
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
INSERT INTO "trials" VALUES(1,0,1,'COMPLETE','2027-01-01 00:25:36.601396','2027-01-01 00:25:36.952812');
INSERT INTO "trials" VALUES(2,1,1,'COMPLETE','2027-01-01 00:25:36.964016','2027-01-01 00:25:37.298963');
INSERT INTO "trials" VALUES(3,2,1,'RUNNING','2027-01-01 00:25:37.308656',NULL);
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
