use crate::support::*;

recipe!("scheduled_job");

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Default)]
struct Mailer {
    attempts: Mutex<Vec<u64>>,
    is_down: bool,
}

impl Mailer {
    async fn send_digest(&self, hour: u64) -> anyhow::Result<()> {
        self.attempts.lock().unwrap().push(hour);
        sleep(SECOND).await;
        anyhow::ensure!(!self.is_down, "no mail today");
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn each_hour_runs_once_however_late_an_instance_is() {
    let (locks, mailer) = (on_tokio_clock().await, Mailer::default());
    let instance = async |lateness| {
        sleep(lateness).await;
        for hour in 0..3 {
            send_digest(&locks, &mailer, hour).await.unwrap();
            sleep(HOUR).await;
        }
    };
    join_all([Duration::ZERO, SECOND / 2, SECOND * 60, HOUR * 3 / 2].map(instance)).await;
    assert_eq!(*mailer.attempts.lock().unwrap(), [0, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_fails_uses_up_its_period() {
    let locks = on_tokio_clock().await;
    let mailer = Mailer {
        is_down: true,
        ..Mailer::default()
    };
    send_digest(&locks, &mailer, 0).await.unwrap_err();
    send_digest(&locks, &mailer, 0).await.unwrap();
    assert_eq!(*mailer.attempts.lock().unwrap(), [0]);
}
