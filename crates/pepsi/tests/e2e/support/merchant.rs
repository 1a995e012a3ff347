//! A mock of a GNU Taler merchant backend, written from its documentation, since Debian 12 has none.
//!
//! It refuses whatever the documentation does not promise, such as an unknown member of an order.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Answer, Request, TestResult, Web};

const ORDERS: &str = "/instances/mail/private/orders";
const ORDER_MEMBERS: &str = "order_id amount summary fulfillment_url fulfillment_message \
    pay_deadline refund_deadline wire_transfer_deadline max_fee extra";
const REQUEST_MEMBERS: &str = "order refund_delay create_token session_id";

/// The instance `mail`, which takes euros.
pub struct Merchant {
    web: Web,
    backend: Arc<Mutex<Backend>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum MerchantFault {
    /// A proxy answers in its place.
    Down,
    /// A 404 that says nothing of any order.
    UnknownInstance,
    /// It has no usable bank account, and so makes no order.
    NoAccount,
    /// It makes an order, and its answer never arrives.
    LosesAnswer,
}

#[derive(Default)]
struct Backend {
    orders: BTreeMap<String, Order>,
    fault: Option<MerchantFault>,
    clock_ahead: Duration,
}

struct Order {
    request: Value,
    status: &'static str,
}

impl Merchant {
    pub const TOKEN: &str = "secret-token:Z8FJ3K";

    pub fn start() -> TestResult<Self> {
        let merchant = Self { web: Web::http()?, backend: Arc::default() };
        let backend = merchant.backend.clone();
        merchant.web.otherwise(move |request| lock(&backend).answer(request));
        Ok(merchant)
    }

    pub fn url(&self) -> String {
        format!("http://{}/instances/mail", self.web.address())
    }

    pub fn pay_uri(id: &str) -> String {
        format!("taler://pay/pay.example.org/instances/mail/{id}/?c=CLAIM")
    }

    pub fn suffer(&self, fault: Option<MerchantFault>) {
        lock(&self.backend).fault = fault;
    }

    pub fn advance_clock(&self, by: Duration) {
        lock(&self.backend).clock_ahead += by;
    }

    /// The `order` objects that it has accepted.
    pub fn orders(&self) -> Vec<Value> {
        lock(&self.backend).orders.values().map(|it| it.request["order"].clone()).collect()
    }

    pub fn requests(&self) -> Vec<Request> {
        self.web.requests()
    }

    /// As a wallet that has opened `uri`, and waits for its owner to confirm.
    pub fn claim(&self, uri: &str) -> TestResult {
        self.act_as_wallet(uri, "claimed")
    }

    pub fn pay(&self, uri: &str) -> TestResult {
        self.act_as_wallet(uri, "paid")
    }

    fn act_as_wallet(&self, uri: &str, status: &'static str) -> TestResult {
        let mut backend = lock(&self.backend);
        let now = backend.now();
        let found = backend.orders.iter_mut().find(|(id, _)| Self::pay_uri(id) == uri);
        let (_, order) = found.with_context(|| format!("no order has the URI {uri}"))?;
        ensure!(deadline(&order.request["order"]) > now, "410: the order has expired");
        order.status = status;
        Ok(())
    }
}

impl Backend {
    fn answer(&mut self, request: &Request) -> Answer {
        if self.fault == Some(MerchantFault::Down) {
            return Answer::status(502).content("text/html", "<h1>Bad Gateway</h1>");
        }
        let path = request.target.strip_prefix(ORDERS);
        let Some(path) = path.filter(|_| self.fault != Some(MerchantFault::UnknownInstance)) else {
            return error(404, 2000, "unknown instance");
        };
        if request.header("Authorization") != Some(format!("Bearer {}", Merchant::TOKEN)) {
            return error(401, 2015, "unauthorized");
        }
        match (request.method.as_str(), path.strip_prefix('/')) {
            ("POST", None) if path.is_empty() => self.create(request),
            ("GET", Some(id)) => self.status(id),
            _ => Answer::status(405),
        }
    }

    fn create(&mut self, request: &Request) -> Answer {
        let body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        let order = &body["order"];
        let text = |name: &str| order[name].as_str().unwrap_or_default();
        let (id, (currency, number)) =
            (text("order_id"), text("amount").split_once(':').unwrap_or_default());
        let is_sound = request.header("Content-Type").as_deref() == Some("application/json")
            && has_only(&body, REQUEST_MEMBERS)
            && has_only(order, ORDER_MEMBERS)
            && !id.is_empty()
            && id.chars().all(|c| c.is_ascii_alphanumeric())
            && number.splitn(2, '.').all(|digits| digits.parse::<u64>().is_ok())
            && !text("summary").is_empty()
            && !(text("fulfillment_url").is_empty() && text("fulfillment_message").is_empty())
            && deadline(order) > self.now();
        if !is_sound {
            return Answer::status(400);
        } else if currency != "EUR" {
            return Answer::status(409);
        } else if self.fault == Some(MerchantFault::NoAccount) {
            return error(404, 2500, "no bank account");
        }
        let new = Order { request: body.clone(), status: "unpaid" };
        if self.orders.entry(id.to_owned()).or_insert(new).request != body {
            error(409, 2503, "another order has this id")
        } else if self.fault == Some(MerchantFault::LosesAnswer) {
            Answer::hang()
        } else {
            json(200, json!({ "order_id": id, "token": "CLAIM" }))
        }
    }

    fn status(&self, id: &str) -> Answer {
        let Some(Order { request, status }) = self.orders.get(id) else {
            return error(404, 2005, "unknown order");
        };
        let (terms, page) = (&request["order"], format!("https://pay.example.org/orders/{id}"));
        let mut answer = match *status {
            "unpaid" => json!({
                "taler_pay_uri": Merchant::pay_uri(id), "order_status_url": page,
                "summary": terms["summary"], "total_amount": terms["amount"],
            }),
            "claimed" => json!({ "contract_terms": terms, "order_status_url": page }),
            _ => json!({ "contract_terms": terms, "refunded": false, "wired": false }),
        };
        answer["order_status"] = json!(status);
        json(200, answer)
    }

    fn now(&self) -> i64 {
        (Timestamp::now() + self.clock_ahead).as_second()
    }
}

fn deadline(order: &Value) -> i64 {
    order["pay_deadline"]["t_s"].as_i64().unwrap_or_default()
}

fn has_only(object: &Value, members: &str) -> bool {
    let is_known = |name: &String| members.split_whitespace().any(|known| known == name);
    object.as_object().is_some_and(|object| object.keys().all(is_known))
}

fn error(status: u16, code: u32, hint: &str) -> Answer {
    json(status, json!({ "code": code, "hint": hint }))
}

fn json(status: u16, body: Value) -> Answer {
    Answer::status(status).content("application/json", body.to_string())
}

fn lock(backend: &Mutex<Backend>) -> MutexGuard<'_, Backend> {
    backend.lock().unwrap_or_else(PoisonError::into_inner)
}
