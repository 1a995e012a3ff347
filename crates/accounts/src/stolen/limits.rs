//! How much a login may do before its mail is held: the site's limits, and its own.

use pepsi_config::options;
use pepsi_pipeline::SubjectSection;
use serde::Serialize;
use utoipa::ToSchema;

options! {
    #[derive(Debug, Clone, Copy, Serialize, ToSchema)]
    #[schema(as = SendingLimits)]
    pub struct Limits {
        /// A login's mail is held once it has more outside recipients in a day. Here and below, 0
        /// means no limit.
        pub recipients_per_day: u32 = "2000",
        /// The same for outside addresses that it has not written to before, within an hour.
        pub new_recipients_per_hour: u32 = "150",
        /// The same for such addresses within 24 hours.
        pub new_recipients_per_day: u32 = "400",
        /// The same for such addresses whose mail bounces, within an hour.
        pub bounces_per_hour: u32 = "40",
        /// The same for its messages to the outside that spam-filter takes for spam, within an hour.
        pub spam_per_hour: u32 = "4",
    }
}

impl SubjectSection for Limits {
    const NAME: &str = "pepsi-sending";
}

/// Each that is not null replaces the site's option of that name. 0 means no limit.
#[derive(Default, Clone, Copy, PartialEq, Serialize, ToSchema)]
pub struct OwnLimits {
    pub sending_limit: Option<u32>,
    pub recipients_per_day: Option<u32>,
    pub new_recipients_per_hour: Option<u32>,
    pub new_recipients_per_day: Option<u32>,
    pub bounces_per_hour: Option<u32>,
    pub spam_per_hour: Option<u32>,
}

impl OwnLimits {
    pub fn over(self, site: &Limits) -> Limits {
        let Self { new_recipients_per_hour: hourly, new_recipients_per_day: daily, .. } = self;
        Limits {
            recipients_per_day: self.recipients_per_day.unwrap_or(site.recipients_per_day),
            new_recipients_per_hour: hourly.unwrap_or(site.new_recipients_per_hour),
            new_recipients_per_day: daily.unwrap_or(site.new_recipients_per_day),
            bounces_per_hour: self.bounces_per_hour.unwrap_or(site.bounces_per_hour),
            spam_per_hour: self.spam_per_hour.unwrap_or(site.spam_per_hour),
        }
    }
}
