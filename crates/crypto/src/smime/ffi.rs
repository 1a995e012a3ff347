//! The calls into OpenSSL 3 that the `openssl` crate does not wrap.
//!
//! Its safe functions sign with the system clock and a list of capabilities that lacks GCM, and
//! encrypt only with PKCS #1 v1.5 or a SHA-1 key derivation. They read revocation lists only from
//! files. Changing any of that takes the C interface. What arrives is parsed by safe code.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_uint, c_void};
use std::ptr::null_mut;

use foreign_types::{ForeignType, ForeignTypeRef};
use openssl::asn1::Asn1Type;
use openssl::cms::{CMSOptions, CmsContentInfo};
use openssl::error::ErrorStack;
use openssl::md::Md;
use openssl::nid::Nid;
use openssl::pkey::{PKeyRef, Private, Public};
use openssl::pkey_ctx::PkeyCtxRef;
use openssl::rsa::Padding;
use openssl::stack::StackRef;
use openssl::symm::Cipher;
use openssl::x509::store::X509StoreBuilderRef;
use openssl::x509::{X509, X509CrlRef, X509Ref};
use openssl_sys as sys;

// As in <openssl/cms.h>, <openssl/ec.h> and <openssl/x509_vfy.h>.
// Signer and recipient infos are opaque.
unsafe extern "C" {
    fn CMS_add1_signer(
        cms: *mut sys::CMS_ContentInfo,
        certificate: *mut sys::X509,
        key: *mut sys::EVP_PKEY,
        digest: *const sys::EVP_MD,
        flags: c_uint,
    ) -> *mut c_void;
    fn CMS_signed_add1_attr_by_NID(
        signer: *mut c_void,
        nid: c_int,
        kind: c_int,
        bytes: *const c_void,
        length: c_int,
    ) -> c_int;
    fn CMS_add1_recipient_cert(
        cms: *mut sys::CMS_ContentInfo,
        certificate: *mut sys::X509,
        flags: c_uint,
    ) -> *mut c_void;
    fn CMS_RecipientInfo_get0_pkey_ctx(recipient: *mut c_void) -> *mut sys::EVP_PKEY_CTX;
    fn EVP_PKEY_CTX_set_ecdh_kdf_md(
        context: *mut sys::EVP_PKEY_CTX,
        digest: *const sys::EVP_MD,
    ) -> c_int;
    fn CMS_final(
        cms: *mut sys::CMS_ContentInfo,
        data: *mut sys::BIO,
        detached: *mut sys::BIO,
        flags: c_uint,
    ) -> c_int;
    fn X509_check_ca(certificate: *mut sys::X509) -> c_int;
    fn X509_STORE_add_crl(store: *mut sys::X509_STORE, list: *mut sys::X509_CRL) -> c_int;
}

/// Whether it may issue certificates (RFC 5280 §4.2.1.9), or is a root from before that extension.
pub fn is_authority(certificate: &X509Ref) -> bool {
    // SAFETY: the certificate outlives the call, which only reads it and fills its own cache.
    unsafe { X509_check_ca(certificate.as_ptr()) != 0 }
}

/// A signed attribute: its name, and the type and octets of its one value.
pub type Attribute<'a> = (Nid, Asn1Type, &'a [u8]);

/// How the content key reaches one recipient.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyDelivery {
    RsaPkcs1,
    RsaOaep,
    Ecdh,
}

/// A detached signature over SHA-256.
pub fn sign(
    data: &[u8],
    certificate: &X509Ref,
    key: &PKeyRef<Private>,
    carried: &StackRef<X509>,
    attributes: &[Attribute],
) -> Result<CmsContentInfo, ErrorStack> {
    let flags =
        CMSOptions::BINARY | CMSOptions::DETACHED | CMSOptions::NOSMIMECAP | CMSOptions::PARTIAL;
    let cms = CmsContentInfo::sign::<Private>(None, None, Some(carried), None, flags)?;
    // SAFETY: all four objects are alive, and OpenSSL takes its own references to those it keeps.
    let signer = present(unsafe {
        CMS_add1_signer(
            cms.as_ptr(),
            certificate.as_ptr(),
            key.as_ptr(),
            Md::sha256().as_ptr(),
            flags.bits(),
        )
    })?;
    for (nid, kind, value) in attributes {
        let length = length_of(value)?;
        // SAFETY: `cms` owns `signer` and outlives this call, which copies `length` octets of `value`.
        succeeded(unsafe {
            CMS_signed_add1_attr_by_NID(
                signer,
                nid.as_raw(),
                kind.as_raw(),
                value.as_ptr().cast(),
                length,
            )
        })?;
    }
    finish(cms, data, flags)
}

/// AuthEnvelopedData if `cipher` is an AEAD, else EnvelopedData.
pub fn encrypt(
    data: &[u8],
    recipients: &[(&X509Ref, KeyDelivery)],
    cipher: Cipher,
) -> Result<CmsContentInfo, ErrorStack> {
    let flags = CMSOptions::BINARY | CMSOptions::PARTIAL;
    let cms = CmsContentInfo::encrypt(&*super::stack([])?, &[], cipher, flags)?;
    for &(certificate, delivery) in recipients {
        // SAFETY: both objects are alive, and OpenSSL takes its own reference to the certificate.
        let recipient = present(unsafe {
            CMS_add1_recipient_cert(
                cms.as_ptr(),
                certificate.as_ptr(),
                CMSOptions::KEY_PARAM.bits(),
            )
        })?;
        // SAFETY: `recipient` is not null, and `cms` owns it.
        let context = present(unsafe { CMS_RecipientInfo_get0_pkey_ctx(recipient) })?;
        match delivery {
            KeyDelivery::RsaPkcs1 => {}
            KeyDelivery::RsaOaep => {
                // SAFETY: `context` is not null, `cms` owns it, and nothing else refers to it meanwhile.
                let context = unsafe { PkeyCtxRef::<Public>::from_ptr_mut(context) };
                context.set_rsa_padding(Padding::PKCS1_OAEP)?;
                context.set_rsa_oaep_md(Md::sha256())?;
            }
            // SAFETY: `context` is not null and `cms` owns it; the digest is static.
            KeyDelivery::Ecdh => {
                succeeded(unsafe { EVP_PKEY_CTX_set_ecdh_kdf_md(context, Md::sha256().as_ptr()) })?
            }
        }
    }
    finish(cms, data, flags)
}

pub fn add_list(store: &mut X509StoreBuilderRef, list: &X509CrlRef) -> Result<(), ErrorStack> {
    // SAFETY: both objects are alive, and OpenSSL takes its own reference to the list.
    succeeded(unsafe { X509_STORE_add_crl(store.as_ptr(), list.as_ptr()) })
}

/// Runs `data` through a partial object.
fn finish(
    cms: CmsContentInfo,
    data: &[u8],
    flags: CMSOptions,
) -> Result<CmsContentInfo, ErrorStack> {
    let length = length_of(data)?;
    // SAFETY: the BIO only reads `data`, and is freed once, before that borrow ends. `CMS_final`
    // keeps no pointer to it.
    succeeded(unsafe {
        let bio = present(sys::BIO_new_mem_buf(data.as_ptr().cast(), length))?;
        let status = CMS_final(cms.as_ptr(), bio, null_mut(), flags.bits());
        sys::BIO_free_all(bio);
        status
    })?;
    Ok(cms)
}

fn length_of(bytes: &[u8]) -> Result<c_int, ErrorStack> {
    c_int::try_from(bytes.len()).map_err(|_| ErrorStack::get())
}

fn present<T>(pointer: *mut T) -> Result<*mut T, ErrorStack> {
    (!pointer.is_null()).then_some(pointer).ok_or_else(ErrorStack::get)
}

fn succeeded(status: c_int) -> Result<(), ErrorStack> {
    (status > 0).then_some(()).ok_or_else(ErrorStack::get)
}
