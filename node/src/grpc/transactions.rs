//! The API of transactions.

use std::sync::Arc;

use stamplog_proto::v1;
use stamplog_proto::v1::transactions_server::Transactions;
use tonic::{Request, Response, Status};

use super::{Admitted, Gate};

pub(super) struct Service(pub(super) Arc<Gate>);

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl Transactions for Service {
    async fn open_producer(
        &self,
        request: Request<v1::OpenProducerRequest>,
    ) -> Answer<v1::OpenProducerResponse> {
        let Admitted { broker, request, .. } = self.0.admit(request).await?;
        let transaction = broker.open_producer(request).await?;
        Ok(Response::new(v1::OpenProducerResponse { transaction: Some(transaction) }))
    }

    async fn end_transaction(
        &self,
        request: Request<v1::EndTransactionRequest>,
    ) -> Answer<v1::EndTransactionResponse> {
        let Admitted { broker, request, .. } = self.0.admit(request).await?;
        Ok(Response::new(broker.end_transaction(request).await?))
    }

    async fn close_producer(
        &self,
        request: Request<v1::CloseProducerRequest>,
    ) -> Answer<v1::CloseProducerResponse> {
        let Admitted { broker, request, .. } = self.0.admit(request).await?;
        broker.close_producer(request.transaction).await?;
        Ok(Response::new(v1::CloseProducerResponse {}))
    }

    async fn list_transactions(
        &self,
        request: Request<v1::ListTransactionsRequest>,
    ) -> Answer<v1::ListTransactionsResponse> {
        let Admitted { broker, request, permit, .. } = self.0.admit(request).await?;
        let transactions = broker.list_transactions(&permit, &request.stream).await?;
        Ok(Response::new(v1::ListTransactionsResponse { transactions }))
    }
}
