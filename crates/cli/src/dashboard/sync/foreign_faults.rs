//! Finds the experiments elsewhere that disrupt the one namespace that is shown.

use std::rc::Rc;
use std::time::Duration;

use tokio::time::sleep;

use crate::dashboard::app::App;
use crate::shared::clock;
use crate::status::foreign_causes;

const PERIOD: Duration = Duration::from_secs(3);

pub async fn follow(app: Rc<App>) {
    loop {
        let found = foreign_causes(&app.cluster, clock::now()).await;
        if *app.state.foreign_faults.borrow() != found {
            app.state.foreign_faults.replace(found);
            app.state.touch();
        }
        sleep(PERIOD).await;
    }
}
