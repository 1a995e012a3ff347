//! Reading the DMARC and TLS reports that others send us.
