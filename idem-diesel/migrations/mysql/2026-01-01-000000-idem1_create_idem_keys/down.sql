-- Every key can run again after this.
DROP TABLE idem_keys;
