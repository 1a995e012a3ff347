//! End-to-end cryptography: OpenPGP, S/MIME and Autocrypt. No database and no network.
